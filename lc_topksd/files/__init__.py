"""Files of labelled texts, as people really save them."""
