"""What slatestream is measured against. None of it imports the parts of slatestream that it competes with."""
