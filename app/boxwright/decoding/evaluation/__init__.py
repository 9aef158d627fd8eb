"""The COCO evaluation of an export, from a directory of its outputs."""
