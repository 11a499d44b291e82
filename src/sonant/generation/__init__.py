"""Token loops: the searches of heads whose next token depends on the tokens before it."""
