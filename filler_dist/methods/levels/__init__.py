"""Any method on categories with too many levels for a network to learn one by one."""
