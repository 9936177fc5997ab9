"""SAM 2.1 as the refiner's two graphs."""
