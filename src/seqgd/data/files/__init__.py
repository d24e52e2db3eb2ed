"""The one reader of files that every command uses, with a module for each format."""
