"""What pages are made of. Whatever users wrote goes in as text or as a value, never as markup."""
