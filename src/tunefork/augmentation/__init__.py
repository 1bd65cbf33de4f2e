"""The main job: labelled rows in, new rows that keep their labels out."""
