"""Lists what each format of data set holds, without decoding its media."""
