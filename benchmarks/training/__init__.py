"""The training benchmark: which anchors give the best mAP. See docs/verdict.md."""
