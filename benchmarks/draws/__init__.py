"""Multiple imputation, beside R's mice and miceforest."""
