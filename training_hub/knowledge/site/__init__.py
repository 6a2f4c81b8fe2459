"""The site of a knowledge base: its generated pages, its scripts, and the MkDocs hooks that add them."""
