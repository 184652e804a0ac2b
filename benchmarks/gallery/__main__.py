from benchmarks.gallery.command import main

main()
