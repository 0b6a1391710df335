"""The estimates of many groups from one state."""
