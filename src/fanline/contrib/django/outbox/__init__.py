"""A Django app, for INSTALLED_APPS: the table where committed messages wait until the store has them."""
