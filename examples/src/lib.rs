//! Small programs that each show one idea.
