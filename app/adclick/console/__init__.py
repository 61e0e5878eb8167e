"""`adclick ui`: the product in a browser. Its pages hold no logic of their own."""
