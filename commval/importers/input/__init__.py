"""From bytes to clean lines and values. Nothing here knows a tool."""
