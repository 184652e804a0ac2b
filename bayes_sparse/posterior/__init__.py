"""What a fit returns, whichever engine made it."""
