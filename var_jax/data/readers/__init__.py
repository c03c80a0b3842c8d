"""From the files that users have to checked records: find them, read rows, know their format, check each."""
