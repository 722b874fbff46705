"""GQA programs to steps and regions. No I/O."""
