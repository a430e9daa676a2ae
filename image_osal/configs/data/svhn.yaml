name: svhn
