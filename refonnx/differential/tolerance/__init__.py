"""How far a sound backend's result may be from the right one."""
