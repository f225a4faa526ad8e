"""What Prometheus and the kubelet read. It looks at the controller and never steers it."""
