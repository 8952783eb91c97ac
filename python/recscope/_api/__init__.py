"""The public names, apart by what each needs: the plugin, torch alone, or neither."""
