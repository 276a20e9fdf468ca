"""The parts of the LDA benchmark."""
