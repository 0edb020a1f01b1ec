"""What every analysis uses: argument checks, draws and their summaries, names and wording."""
