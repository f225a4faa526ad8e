from lab import tools

print(tools.fetch())
