"""How a fit is validated: on a holdout of cells that go missing as the real gaps do."""
