"""The public names, split into modules by what each needs: the plugin, torch alone, or neither."""
