"""The traces that differentiate and batch. They work on flat values and on tapes, and know no pytrees."""
