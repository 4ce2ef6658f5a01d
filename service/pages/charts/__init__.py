"""Charts, drawn as SVG on the server. Their colours come from classes in the style sheet."""
