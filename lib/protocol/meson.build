subdir('wire')
subdir('fabric')
subdir('neighbour')
subdir('services')
