"""All that knows the Kubernetes API: its calls, its JSON, and the objects that commval makes."""
