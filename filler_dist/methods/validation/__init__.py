"""How a fit is judged: on a holdout of cells that go missing as the real gaps do."""
