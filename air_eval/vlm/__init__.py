"""The attention of pretrained vision-language models, in the coordinates of the photo."""
