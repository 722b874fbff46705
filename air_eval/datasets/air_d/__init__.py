"""AiR-D (Chen et al. 2020): people's attention on GQA's questions."""
