"""GQA (Hudson and Manning 2019): its files, its programs, and the two protocols that give them regions."""
