"""The fits of many groups from one state: solved together, or taken out one at a time."""
