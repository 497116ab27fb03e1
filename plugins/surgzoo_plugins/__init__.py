"""The bundled plugins. They import only the public names of surgzoo, as third-party plugins do."""
