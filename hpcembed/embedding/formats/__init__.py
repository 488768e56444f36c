"""Export of vectors to other tools' formats."""
