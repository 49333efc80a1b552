"""The functions behind `dl.Dyna`, `dl.train`, `dl.sweep`, `dl.fit` and `dl.export`."""
