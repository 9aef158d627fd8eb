"""Box sizes in; anchors, their assessment, configs and plots out."""
