"""The flow document, the box contract, the compiler and the engine. Knows no box by name."""
