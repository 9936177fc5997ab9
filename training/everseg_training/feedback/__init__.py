"""What `learn` tells the user about a new class before it is published."""
