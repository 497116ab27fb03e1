"""Writers of pre-labels for annotation tools. Each format reads back through its reader in `annotations`."""
