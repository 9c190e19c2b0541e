"""SELECT over .xlsx and .csv files, as people save them."""
