"""Tables and pictures, made from the files of a workdir."""
