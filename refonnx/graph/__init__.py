"""Walking, editing, building and cutting graphs. Nothing here runs one."""
