"""Discovery, in stages: read the dataset configs, classify files, parse, select the format."""
