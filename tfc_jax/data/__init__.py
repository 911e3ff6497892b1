"""From files to the integer arrays that models take."""
