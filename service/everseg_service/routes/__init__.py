"""The routes of our own API. Foreign protocols are in `protocols`."""
