"""Binary masks: as run lengths, as crops and as polygons."""
