"""Arrays in; peaks, boxes, pixels and NMS; detections out."""
