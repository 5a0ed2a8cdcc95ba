"""Taking flows and results elsewhere: archives, pages, pictures and tables. None of it needs Qt."""
