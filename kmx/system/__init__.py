"""Access to the operating system: atomic writes, memory, bundled files and optional libraries."""
